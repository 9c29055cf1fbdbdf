"""What happens to a job once its tasks come back."""

"""Background passes and the loop that runs them."""

"""What every page needs: its visitor, its templates and its charts."""

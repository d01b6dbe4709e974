"""Results to pages and plots."""

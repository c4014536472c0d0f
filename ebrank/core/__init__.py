"""What every package shares: errors, checks of arguments, threads and compilation."""

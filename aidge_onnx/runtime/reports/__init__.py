"""What a user reads about a graph and its program."""

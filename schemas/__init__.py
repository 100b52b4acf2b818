"""The models and errors that every other package shares."""

"""A local server for the user's own client. A real engine or the user's provider answers, and all of it is kept."""

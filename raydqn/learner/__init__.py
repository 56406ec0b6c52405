"""Networks and learning algorithms. Nothing here knows of Ray."""

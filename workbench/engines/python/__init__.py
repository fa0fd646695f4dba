"""What the engines that are Python packages share. Each is driven by a worker in its own environment."""

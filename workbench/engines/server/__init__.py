"""What the engines that are programs share: a private server, and a scripted model for it to load."""

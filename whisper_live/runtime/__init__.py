"""What any server of several processes needs, and knows nothing of speech."""

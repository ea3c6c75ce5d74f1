"""From the plant, through the replay buffer, to windows of experience."""

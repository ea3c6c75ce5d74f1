"""What only `preset="paper"` needs. Its row of values is in `config.presets`."""

"""The `default` preset: one model of people, settings, recordings and noise."""

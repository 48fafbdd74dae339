"""The `paper` preset: Matsui, Clippingdale and Matsumoto (2006), and its baselines."""

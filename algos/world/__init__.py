"""The latent world model that PlaNet and the Dreamer family share, and what is learned inside it."""

# The same with the boundary branch.
base: baseline.yaml
plugins: [dinov2_boundary]
boundary:
  forcing_probability: 0.5
  head_dim: 32
  head_hidden_dim: 256

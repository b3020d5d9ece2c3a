# Table 1: boundary tokens are hidden, and get both the geometric and the semantic target.
base: baseline.yaml
plugins: [dinov2_boundary]
boundary:
  head_bins: 128
  head_unit_prototypes: true

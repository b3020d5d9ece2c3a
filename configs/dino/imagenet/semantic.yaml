# Table 1: boundary tokens are hidden, and get the semantic target alone. The field stays untrained.
base: dual.yaml
boundary:
  loss_weight: 0.0

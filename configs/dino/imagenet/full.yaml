# Table 1: the full method, on a RoPE backbone.
base: dual.yaml
student:
  positions: rope

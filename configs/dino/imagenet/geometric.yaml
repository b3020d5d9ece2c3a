# Table 1: boundary tokens get the geometric target alone.
base: dual.yaml
ibot:
  forced_tokens: false

"""`--method paper`: one-shot canonicalization by geometric and semantic consistency (Jin et al., CVPR 2025)."""

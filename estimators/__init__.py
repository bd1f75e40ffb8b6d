"""How to infer it: filters, smoothers, tuning and identification."""

"""Rules mined from boosted trees under varied sample weights: `steered_rules` and `iguanas`.

Steering means reweighting the rows, so that each boosted model focuses on a different region.
"""

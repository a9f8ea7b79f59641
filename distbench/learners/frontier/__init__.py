"""The `frontier` learner: the best small OR of rules under an alert budget.

The modules, in the order in which a fit uses them:

- `bins` encodes each column as small integer codes.
- `teacher` fits boosted trees, whose predictions are a less noisy target than the labels.
- `augmentation` builds the pool: sampled real rows plus synthetic rows, labelled by the teacher.
- `search` runs a beam search on the pool, with the bitsets of `table` and the loops of `kernels`.
- `support` and `selection` filter and rank the candidates on real rows.
- `conversion` turns the candidates into rules on the original columns.
"""

"""Inference after selection, on arrays.

To test one coefficient, the response is moved along the line that changes that estimate alone.
A position `u` on the line is in standard errors, and the data lie at 0. `lasso`, `forward` and
`subsets` find the truncation set, the positions at which the same model is selected; `pivots` turns
it into a p-value and an interval. `posi` needs no line: it is valid for every selection procedure.
"""

"""Each method's settings, joined to its solver by the `Method` contract."""

"""The whitebox study: measures how much of a black box's Gini a small integer model retains."""

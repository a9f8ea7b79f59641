"""Remote execution of a bundle on a cluster, over ssh or through the Ray Jobs API."""

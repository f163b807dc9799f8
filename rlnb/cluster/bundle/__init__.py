"""What goes along to a cluster, and the checks that it will work there."""

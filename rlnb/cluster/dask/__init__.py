"""Workers on Dask: each is a `relay` task, which the trainer reaches through a `link`."""

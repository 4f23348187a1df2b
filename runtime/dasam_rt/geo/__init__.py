"""Where things are: windows, grids, true areas, warping, and areas of interest."""

defaults:
  - supervised
  - reprojection@_here_

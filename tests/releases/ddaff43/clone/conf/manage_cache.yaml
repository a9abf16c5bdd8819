defaults:
  - train
  - _self_

action: info # info, warm, verify or prune
workers: null # threads that warm the cache; null is one per core
older_than_days: null # prune also removes the entries not used for this long

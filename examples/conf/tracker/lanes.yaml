_target_: examples.lane_tracker.LaneTracker
walls: [43] # the y at which each lane ends and the next begins

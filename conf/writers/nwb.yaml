# <video>.nwb, and <session>_3d.nwb where there is a calibration. It needs the extra `nwb`. What is null is left out.
# session_start_time, session_id and subject_id are of one recording, so a command that has them takes only one.
nwb:
  _target_: posefeed.writers.nwb.NwbWriter
  session:
    session_start_time: null # of the first frame, with its time zone: 2026-03-01T14:30:00+01:00
    session_description: null
    session_id: null
    experiment_description: null
    experimenter: null # "Last, First", or a list of those
    institution: null
    lab: null
    keywords: null # a list
  subject:
    subject_id: null
    species: null # in Latin: Mus musculus
    sex: null # F, M, O or U
    age: null # P90D is 90 days
    strain: null
    description: null
  unit_3d: null # that of the calibration's board, such as millimeters

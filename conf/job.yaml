# mapfit train --conf conf/job.yaml
# Keys are the command's options. Flags on the command line win.
learner: logistic
data: [hdfs://namenode:8020/flights/]
model: hdfs://namenode:8020/models/late
label: arr_delay>15
features: [month, hour, distance, carrier, origin]
params:
  C: 1.0
holdout: 0.2
promote-if-better: auc
# min-gain: 0.001
engine: spark
work-dir: hdfs://namenode:8020/tmp/mapfit

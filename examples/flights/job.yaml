# Will a flight from New York arrive late? `./run demo` runs prepare.py, which writes data/, and then this job.
name: flights
data:
  train: data/train.csv
  eval: data/eval.csv
  label: late
  dense: [origin_late, carrier_late, humidity, wind, rain, visibility]
  sparse: [weekday, hour, carrier, flight, plane, origin, dest]
model: {type: dcn, embedding_dim: 8, cross_layers: 2, mlp: [128, 64]}
optimizer: {type: adam, lr: 0.001}
train: {batch_size: 1024, epochs: 1}
cluster: {servers: 2, trainers: 2, evaluators: 2}

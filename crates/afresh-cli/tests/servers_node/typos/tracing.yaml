apiVersion: GROUP
kind: TracingConfiguration
endpoint: "127.0.0.1:1"
samplingRatePerMillion: 100

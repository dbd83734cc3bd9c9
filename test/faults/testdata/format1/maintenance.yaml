# Maintenance whose window opens in 14 days.
# Captured from a release that writes format 1. Do not edit or regenerate it.
capture:
  bootID: 5a1c9747-a2e3-43e5-8e83-b8158fd077c8
  instanceID: i-00000000000000005
  time: "2027-01-08T11:40:21Z"
node:
  annotations:
    spotdrain/notice: '{"v":1,"instance":"i-00000000000000005","notices":[{"kind":"maintenance","id":"b0ead6a0-bf11-4353-9bad-5fb1c5d248a8","time":"2027-01-08T11:40:16Z","deadline":"2027-01-22T11:40:16Z","ref":"arn:aws:health:us-east-1::event/EC2/AWS_EC2_INSTANCE_REBOOT_MAINTENANCE_SCHEDULED/AWS_EC2_INSTANCE_REBOOT_MAINTENANCE_SCHEDULED_b64cf036-c397-4126-a141-5904aabf0828","windowEnd":"2027-01-22T13:40:16Z","boot":"5a1c9747-a2e3-43e5-8e83-b8158fd077c8"}]}'
  conditions:
  - lastHeartbeatTime: "2027-01-08T11:40:16Z"
    lastTransitionTime: "2027-01-08T11:40:16Z"
    message: ScheduledEvent with deadline 2027-01-22T11:40:16Z. Pods stay until 2027-01-21T11:40:16Z.
    reason: Scheduled
    status: "False"
    type: SpotDrain

AWSTemplateFormatVersion: "2010-09-09"
Description: The queue, EventBridge rules and IAM policies for one spotdrain installation.

Parameters:
  ExistingQueueName:
    Description: >-
      A standard queue in this account and region to use instead of a new one.
      Its policy is not modified, and must let events.amazonaws.com send messages.
    Type: String
    Default: ""
    AllowedPattern: "[A-Za-z0-9_-]{0,80}"
  CreateRules:
    Description: Set to false if rules already feed the queue.
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  DryRun:
    Description: >-
      Set to true for a second stack beside a live handler. Its policy cannot
      delete a message or complete a hook, and its queue keeps messages briefly.
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  AutoScalingGroups:
    Description: The groups whose lifecycle hooks spotdrain may complete; * is a wildcard.
    Type: String
    Default: "*"

Conditions:
  NewQueue: {"Fn::Equals": [{Ref: ExistingQueueName}, ""]}
  NewRules: {"Fn::Equals": [{Ref: CreateRules}, "true"]}
  NewQueueAndRules: {"Fn::And": [{Condition: NewQueue}, {Condition: NewRules}]}
  Live: {"Fn::Equals": [{Ref: DryRun}, "false"]}

Resources:
  Queue:
    Type: AWS::SQS::Queue
    Condition: NewQueue
    Properties:
      QueueName: {Ref: "AWS::StackName"}
      SqsManagedSseEnabled: true
      # A hook's message stays until the hook is completed, 48 hours at most.
      # A dry run deletes nothing, so its messages have to expire.
      MessageRetentionPeriod: {"Fn::If": [Live, 172800, 300]}

  # Whoever can send to the queue can drain nodes, so allow only these rules.
  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Condition: NewQueueAndRules
    Properties:
      Queues: [{Ref: Queue}]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: {"Fn::GetAtt": [Queue, Arn]}
            Condition:
              ArnEquals:
                aws:SourceArn:
                  - {"Fn::GetAtt": [WarningRule, Arn]}
                  - {"Fn::GetAtt": [StateRule, Arn]}
                  - {"Fn::GetAtt": [HookRule, Arn]}
                  - {"Fn::GetAtt": [MaintenanceRule, Arn]}

  WarningRule:
    Type: AWS::Events::Rule
    Condition: NewRules
    Properties:
      Description: Interruption warnings and rebalance recommendations, for spotdrain.
      EventPattern:
        source: [aws.ec2]
        detail-type:
          - EC2 Spot Instance Interruption Warning
          - EC2 Capacity Reservation Instance Interruption Warning
          - EC2 Instance Rebalance Recommendation
      Targets:
        - Id: queue
          Arn:
            Fn::If:
              - NewQueue
              - {"Fn::GetAtt": [Queue, Arn]}
              - Fn::Sub: arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:${ExistingQueueName}

  StateRule:
    Type: AWS::Events::Rule
    Condition: NewRules
    Properties:
      Description: Instances that stop, terminate or start again, for spotdrain.
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance State-change Notification]
        detail:
          state: [running, stopping, stopped, shutting-down, terminated]
      Targets:
        - Id: queue
          Arn:
            Fn::If:
              - NewQueue
              - {"Fn::GetAtt": [Queue, Arn]}
              - Fn::Sub: arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:${ExistingQueueName}

  HookRule:
    Type: AWS::Events::Rule
    Condition: NewRules
    Properties:
      Description: Auto Scaling lifecycle hooks, for spotdrain.
      EventPattern:
        source: [aws.autoscaling]
        detail-type:
          - EC2 Instance-launch Lifecycle Action
          - EC2 Instance-terminate Lifecycle Action
      Targets:
        - Id: queue
          Arn:
            Fn::If:
              - NewQueue
              - {"Fn::GetAtt": [Queue, Arn]}
              - Fn::Sub: arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:${ExistingQueueName}

  MaintenanceRule:
    Type: AWS::Events::Rule
    Condition: NewRules
    Properties:
      Description: Scheduled EC2 maintenance, for spotdrain.
      EventPattern:
        source: [aws.health]
        detail-type: [AWS Health Event]
        detail:
          service: [EC2]
          eventTypeCategory: [scheduledChange]
      Targets:
        - Id: queue
          Arn:
            Fn::If:
              - NewQueue
              - {"Fn::GetAtt": [Queue, Arn]}
              - Fn::Sub: arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:${ExistingQueueName}

  DaemonPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What the spotdrain daemon calls.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          Fn::If:
            - Live
            - - Effect: Allow
                Action: ["sqs:ReceiveMessage", "sqs:DeleteMessage"]
                Resource:
                  Fn::If:
                    - NewQueue
                    - {"Fn::GetAtt": [Queue, Arn]}
                    - Fn::Sub: arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:${ExistingQueueName}
              # Neither action can be limited to some resources.
              - Effect: Allow
                Action: ["ec2:DescribeInstances", "autoscaling:DescribeLifecycleHooks"]
                Resource: "*"
              - Effect: Allow
                Action:
                  - autoscaling:CompleteLifecycleAction
                  - autoscaling:RecordLifecycleActionHeartbeat
                Resource:
                  Fn::Sub: arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/${AutoScalingGroups}
            - - Effect: Allow
                Action: sqs:ReceiveMessage
                Resource:
                  Fn::If:
                    - NewQueue
                    - {"Fn::GetAtt": [Queue, Arn]}
                    - Fn::Sub: arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:${ExistingQueueName}
              - Effect: Allow
                Action: ["ec2:DescribeInstances", "autoscaling:DescribeLifecycleHooks"]
                Resource: "*"

  OperatorPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What a person needs for spotdrain check and spotdrain drill.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["sqs:GetQueueAttributes", "sqs:SendMessage"]
            Resource:
              Fn::If:
                - NewQueue
                - {"Fn::GetAtt": [Queue, Arn]}
                - Fn::Sub: arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:${ExistingQueueName}
          - Effect: Allow
            Action:
              - ec2:DescribeInstances
              - autoscaling:DescribeLifecycleHooks
              - events:ListRuleNamesByTarget
              - events:DescribeRule
              - events:ListTargetsByRule
              - events:TestEventPattern
              - kms:DescribeKey
              - kms:GetKeyPolicy
            Resource: "*"

Outputs:
  QueueURL:
    Description: The value for QUEUE_URL.
    Value:
      Fn::If:
        - NewQueue
        - {Ref: Queue}
        - Fn::Sub: https://sqs.${AWS::Region}.${AWS::URLSuffix}/${AWS::AccountId}/${ExistingQueueName}
  DaemonPolicyArn:
    Description: Attach this to the role of spotdrain's service account.
    Value: {Ref: DaemonPolicy}
  OperatorPolicyArn:
    Description: Attach this to those who run spotdrain check and spotdrain drill.
    Value: {Ref: OperatorPolicy}

AWSTemplateFormatVersion: '2010-09-09'
Description: A bucket, a network and the roles for running foldstat on Amazon EMR.

Parameters:
  InputBucketArns:
    Type: CommaDelimitedList
    Default: ''
    Description: Other buckets that hold input, as arn:aws:s3:::NAME,arn:aws:s3:::NAME/*
  ZoneLetter:
    Type: String
    Default: first
    AllowedValues: [first, a, b, c, d, e, f]
    Description: The subnet's availability zone. Change it if `foldstat emr check` says so.

Mappings:
  # A subnet in a new zone is created before the old one is deleted, so the ranges must differ.
  Zones:
    first: {CidrBlock: 10.0.0.0/20}
    a: {CidrBlock: 10.0.16.0/20}
    b: {CidrBlock: 10.0.32.0/20}
    c: {CidrBlock: 10.0.48.0/20}
    d: {CidrBlock: 10.0.64.0/20}
    e: {CidrBlock: 10.0.80.0/20}
    f: {CidrBlock: 10.0.96.0/20}

Conditions:
  UsesFirstZone: !Equals [!Ref ZoneLetter, first]
  HasInputBuckets: !Not [!Equals [!Join ['', !Ref InputBucketArns], '']]

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules:
        - {Status: Enabled, Prefix: tmp/, ExpirationInDays: 7}  # What a killed run has left.
        - {Status: Enabled, Prefix: logs/, ExpirationInDays: 30}
        - Status: Enabled
          AbortIncompleteMultipartUpload: {DaysAfterInitiation: 2}

  # A public subnet costs nothing while idle, and lets the nodes fetch libraries.
  # AmazonEMRServicePolicy_v2 works only in a network that has this tag.
  Network:
    Type: AWS::EC2::VPC
    Properties:
      CidrBlock: 10.0.0.0/16
      EnableDnsHostnames: true
      EnableDnsSupport: true
      Tags:
      - {Key: for-use-with-amazon-emr-managed-policies, Value: 'true'}
  Subnet:
    Type: AWS::EC2::Subnet
    Properties:
      VpcId: !Ref Network
      CidrBlock: !FindInMap [Zones, !Ref ZoneLetter, CidrBlock]
      AvailabilityZone: !If
      - UsesFirstZone
      - !Select [0, !GetAZs '']
      - !Sub ${AWS::Region}${ZoneLetter}
      MapPublicIpOnLaunch: true
      Tags:
      - {Key: for-use-with-amazon-emr-managed-policies, Value: 'true'}
  Gateway:
    Type: AWS::EC2::InternetGateway
  GatewayAttachment:
    Type: AWS::EC2::VPCGatewayAttachment
    Properties:
      VpcId: !Ref Network
      InternetGatewayId: !Ref Gateway
  Routes:
    Type: AWS::EC2::RouteTable
    Properties:
      VpcId: !Ref Network
  RouteOut:
    Type: AWS::EC2::Route
    DependsOn: GatewayAttachment
    Properties:
      RouteTableId: !Ref Routes
      DestinationCidrBlock: 0.0.0.0/0
      GatewayId: !Ref Gateway
  SubnetRoutes:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Properties:
      SubnetId: !Ref Subnet
      RouteTableId: !Ref Routes

  # Reads the bucket, and writes only under tmp/, logs/ and results/.
  DataPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Roles: [!Ref NodeRole]
      PolicyDocument:
        Version: '2012-10-17'
        Statement:
        - Effect: Allow
          Action: [s3:ListBucket, s3:GetBucketLocation, s3:ListBucketMultipartUploads]
          Resource: !GetAtt Bucket.Arn
        - Effect: Allow
          Action: s3:GetObject
          Resource: !Sub ${Bucket.Arn}/*
        - Effect: Allow
          Action:
          - s3:PutObject
          - s3:DeleteObject
          - s3:AbortMultipartUpload
          - s3:ListMultipartUploadParts
          Resource:
          - !Sub ${Bucket.Arn}/tmp/*
          - !Sub ${Bucket.Arn}/logs/*
          - !Sub ${Bucket.Arn}/results/*
  InputPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: HasInputBuckets
    Properties:
      Roles: [!Ref NodeRole]
      PolicyDocument:
        Version: '2012-10-17'
        Statement:
        - Effect: Allow
          Action: [s3:ListBucket, s3:GetObject]
          Resource: !Ref InputBucketArns

  NodeRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: foldstat-emr-node
      AssumeRolePolicyDocument:
        Version: '2012-10-17'
        Statement:
        - Effect: Allow
          Principal: {Service: ec2.amazonaws.com}
          Action: sts:AssumeRole
  NodeProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: foldstat-emr-node
      Roles: [!Ref NodeRole]

  ServiceRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: foldstat-emr-service
      AssumeRolePolicyDocument:
        Version: '2012-10-17'
        Statement:
        - Effect: Allow
          Principal: {Service: elasticmapreduce.amazonaws.com}
          Action: sts:AssumeRole
          Condition:
            StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}
      ManagedPolicyArns:
      - !Sub arn:${AWS::Partition}:iam::aws:policy/service-role/AmazonEMRServicePolicy_v2
      Policies:
      - PolicyName: pass-the-node-role  # The managed policy passes only AWS's default role.
        PolicyDocument:
          Version: '2012-10-17'
          Statement:
          - Effect: Allow
            Action: iam:PassRole
            Resource: !GetAtt NodeRole.Arn
            Condition:
              StringLike: {iam:PassedToService: ec2.amazonaws.com*}
      - PolicyName: create-the-spot-role  # For the first spot instance of an account.
        PolicyDocument:
          Version: '2012-10-17'
          Statement:
          - Effect: Allow
            Action: iam:CreateServiceLinkedRole
            Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/spot.amazonaws.com/AWSServiceRoleForEC2Spot*
            Condition:
              StringEquals: {iam:AWSServiceName: spot.amazonaws.com}

  # With DataPolicy, all that the person who types the command needs.
  LauncherPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: '2012-10-17'
        Statement:
        - Effect: Allow
          Action: elasticmapreduce:RunJobFlow
          Resource: '*'
          Condition:
            StringEquals: {aws:RequestTag/for-use-with-amazon-emr-managed-policies: 'true'}
        - Effect: Allow
          Action:
          - elasticmapreduce:AddJobFlowSteps
          - elasticmapreduce:CancelSteps
          - elasticmapreduce:DescribeCluster
          - elasticmapreduce:DescribeStep
          - elasticmapreduce:ListInstanceFleets
          - elasticmapreduce:ListInstanceGroups
          - elasticmapreduce:PutAutoTerminationPolicy
          - elasticmapreduce:RemoveTags
          - elasticmapreduce:TerminateJobFlows
          Resource: !Sub arn:${AWS::Partition}:elasticmapreduce:${AWS::Region}:${AWS::AccountId}:cluster/*
          Condition:
            StringEquals: {aws:ResourceTag/for-use-with-amazon-emr-managed-policies: 'true'}
        - Effect: Allow
          Action: elasticmapreduce:AddTags
          Resource: !Sub arn:${AWS::Partition}:elasticmapreduce:${AWS::Region}:${AWS::AccountId}:cluster/*
        - Effect: Allow
          Action:
          - elasticmapreduce:ListClusters
          - ec2:DescribeInstances
          - ec2:DescribeInstanceTypeOfferings
          - ec2:DescribeInstanceTypes
          - ec2:DescribeSubnets
          - servicequotas:GetServiceQuota
          Resource: '*'
        - Effect: Allow
          Action: cloudformation:DescribeStacks
          Resource: !Ref AWS::StackId
        - Effect: Allow
          Action: iam:SimulatePrincipalPolicy
          Resource: !GetAtt NodeRole.Arn
        - Effect: Allow  # The nodes can only read these prefixes.
          Action:
          - s3:PutObject
          - s3:DeleteObject
          - s3:AbortMultipartUpload
          - s3:ListMultipartUploadParts
          Resource:
          - !Sub ${Bucket.Arn}/inputs/*
          - !Sub ${Bucket.Arn}/schedules/*
        - Effect: Allow  # The launcher lists the inputs and reads their headers.
          Action: [s3:ListBucket, s3:GetObject]
          Resource: !If [HasInputBuckets, !Ref InputBucketArns, [!GetAtt Bucket.Arn]]
        - Effect: Allow
          Action: [iam:PassRole, iam:GetRole, iam:GetInstanceProfile]
          Resource: [!GetAtt ServiceRole.Arn, !GetAtt NodeRole.Arn, !GetAtt NodeProfile.Arn]
        - Effect: Allow  # Once for each account.
          Action: iam:CreateServiceLinkedRole
          Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/*
          Condition:
            StringLike: {iam:AWSServiceName: elasticmapreduce.amazonaws.com*}

Outputs:
  Bucket:
    Value: !Ref Bucket
  Subnet:
    Value: !Ref Subnet
  LauncherPolicies:
    Description: Attach these to whoever runs foldstat, unless they are an administrator.
    Value: !Sub ${LauncherPolicy} ${DataPolicy}

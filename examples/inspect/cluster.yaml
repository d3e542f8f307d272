apiVersion: v1
items:
- apiVersion: apps/v1
  kind: Deployment
  metadata:
    annotations:
      deployment.kubernetes.io/revision: "1"
    creationTimestamp: "2026-12-25T11:50:10Z"
    generation: 1
    labels:
      app: web
    name: web
    namespace: shop
    resourceVersion: "231"
    uid: bea878bb-82c5-4aae-a1f6-fec1777633b2
  spec:
    progressDeadlineSeconds: 600
    replicas: 2
    revisionHistoryLimit: 10
    selector:
      matchLabels:
        app: web
    strategy:
      rollingUpdate:
        maxSurge: 25%
        maxUnavailable: 25%
      type: RollingUpdate
    template:
      metadata:
        labels:
          app: web
      spec:
        containers:
        - image: nginx
          imagePullPolicy: Always
          name: nginx
          resources: {}
          terminationMessagePath: /dev/termination-log
          terminationMessagePolicy: File
        dnsPolicy: ClusterFirst
        restartPolicy: Always
        schedulerName: default-scheduler
        securityContext: {}
        terminationGracePeriodSeconds: 30
  status:
    conditions:
    - lastTransitionTime: "2026-12-25T11:50:10Z"
      lastUpdateTime: "2026-12-25T11:50:10Z"
      message: Deployment does not have minimum availability.
      reason: MinimumReplicasUnavailable
      status: "False"
      type: Available
    - lastTransitionTime: "2026-12-25T11:50:10Z"
      lastUpdateTime: "2026-12-25T11:50:10Z"
      message: ReplicaSet "web-64c966cf88" is progressing.
      reason: ReplicaSetUpdated
      status: "True"
      type: Progressing
    observedGeneration: 1
    replicas: 2
    unavailableReplicas: 2
    updatedReplicas: 2
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    annotations:
      deployment.kubernetes.io/desired-replicas: "2"
      deployment.kubernetes.io/max-replicas: "3"
      deployment.kubernetes.io/revision: "1"
    creationTimestamp: "2026-12-25T11:50:10Z"
    generation: 1
    labels:
      app: web
      pod-template-hash: 64c966cf88
    name: web-64c966cf88
    namespace: shop
    ownerReferences:
    - apiVersion: apps/v1
      blockOwnerDeletion: true
      controller: true
      kind: Deployment
      name: web
      uid: bea878bb-82c5-4aae-a1f6-fec1777633b2
    resourceVersion: "230"
    uid: 0276313f-b81e-49bf-be97-0cd1e4af8c6d
  spec:
    replicas: 2
    selector:
      matchLabels:
        app: web
        pod-template-hash: 64c966cf88
    template:
      metadata:
        labels:
          app: web
          pod-template-hash: 64c966cf88
      spec:
        containers:
        - image: nginx
          imagePullPolicy: Always
          name: nginx
          resources: {}
          terminationMessagePath: /dev/termination-log
          terminationMessagePolicy: File
        dnsPolicy: ClusterFirst
        restartPolicy: Always
        schedulerName: default-scheduler
        securityContext: {}
        terminationGracePeriodSeconds: 30
  status:
    fullyLabeledReplicas: 2
    observedGeneration: 1
    replicas: 2
- apiVersion: batch/v1
  kind: Job
  metadata:
    creationTimestamp: "2026-12-25T11:50:10Z"
    generation: 1
    labels:
      batch.kubernetes.io/controller-uid: 8345c2f0-771a-4220-b043-33fcee0ac92e
      batch.kubernetes.io/job-name: import
      controller-uid: 8345c2f0-771a-4220-b043-33fcee0ac92e
      job-name: import
    name: import
    namespace: blog
    resourceVersion: "235"
    uid: 8345c2f0-771a-4220-b043-33fcee0ac92e
  spec:
    backoffLimit: 6
    completionMode: NonIndexed
    completions: 1
    manualSelector: false
    parallelism: 1
    podReplacementPolicy: TerminatingOrFailed
    selector:
      matchLabels:
        batch.kubernetes.io/controller-uid: 8345c2f0-771a-4220-b043-33fcee0ac92e
    suspend: false
    template:
      metadata:
        labels:
          batch.kubernetes.io/controller-uid: 8345c2f0-771a-4220-b043-33fcee0ac92e
          batch.kubernetes.io/job-name: import
          controller-uid: 8345c2f0-771a-4220-b043-33fcee0ac92e
          job-name: import
      spec:
        containers:
        - image: busybox
          imagePullPolicy: Always
          name: import
          resources: {}
          terminationMessagePath: /dev/termination-log
          terminationMessagePolicy: File
        dnsPolicy: ClusterFirst
        restartPolicy: Never
        schedulerName: default-scheduler
        securityContext: {}
        terminationGracePeriodSeconds: 30
  status:
    active: 1
    ready: 0
    startTime: "2026-12-25T11:50:10Z"
    terminating: 0
    uncountedTerminatedPods: {}
- apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-12-25T11:50:10Z"
    finalizers:
    - batch.kubernetes.io/job-tracking
    generateName: import-
    generation: 1
    labels:
      batch.kubernetes.io/controller-uid: 8345c2f0-771a-4220-b043-33fcee0ac92e
      batch.kubernetes.io/job-name: import
      controller-uid: 8345c2f0-771a-4220-b043-33fcee0ac92e
      job-name: import
    name: import-xs28w
    namespace: blog
    ownerReferences:
    - apiVersion: batch/v1
      blockOwnerDeletion: true
      controller: true
      kind: Job
      name: import
      uid: 8345c2f0-771a-4220-b043-33fcee0ac92e
    resourceVersion: "233"
    uid: 8c1e9099-6940-4e2f-867d-03202465ad3a
  spec:
    containers:
    - image: busybox
      imagePullPolicy: Always
      name: import
      resources: {}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
    dnsPolicy: ClusterFirst
    enableServiceLinks: true
    nodeName: worker-1
    preemptionPolicy: PreemptLowerPriority
    priority: 0
    restartPolicy: Never
    schedulerName: default-scheduler
    securityContext: {}
    terminationGracePeriodSeconds: 30
    tolerations:
    - effect: NoExecute
      key: node.kubernetes.io/not-ready
      operator: Exists
      tolerationSeconds: 300
    - effect: NoExecute
      key: node.kubernetes.io/unreachable
      operator: Exists
      tolerationSeconds: 300
  status:
    phase: Pending
    qosClass: BestEffort
- apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-12-25T11:50:14Z"
    generation: 1
    labels:
      run: migrate
    name: migrate
    namespace: blog
    resourceVersion: "237"
    uid: f10fda32-ede1-47ec-96c3-7d90d4a4b577
  spec:
    containers:
    - image: busybox
      imagePullPolicy: Always
      name: migrate
      resources: {}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
    dnsPolicy: ClusterFirst
    enableServiceLinks: true
    nodeName: worker-2
    preemptionPolicy: PreemptLowerPriority
    priority: 0
    restartPolicy: Always
    schedulerName: default-scheduler
    securityContext: {}
    terminationGracePeriodSeconds: 30
    tolerations:
    - effect: NoExecute
      key: node.kubernetes.io/not-ready
      operator: Exists
      tolerationSeconds: 300
    - effect: NoExecute
      key: node.kubernetes.io/unreachable
      operator: Exists
      tolerationSeconds: 300
  status:
    phase: Pending
    qosClass: BestEffort
- apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-12-25T11:50:13Z"
    generation: 1
    labels:
      run: debug
    name: debug
    namespace: shop
    resourceVersion: "236"
    uid: df6c8fad-df4a-47c1-a033-10746aa97db4
  spec:
    containers:
    - image: busybox
      imagePullPolicy: Always
      name: debug
      resources: {}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
    dnsPolicy: ClusterFirst
    enableServiceLinks: true
    nodeName: worker-2
    preemptionPolicy: PreemptLowerPriority
    priority: 0
    restartPolicy: Always
    schedulerName: default-scheduler
    securityContext: {}
    terminationGracePeriodSeconds: 30
    tolerations:
    - effect: NoExecute
      key: node.kubernetes.io/not-ready
      operator: Exists
      tolerationSeconds: 300
    - effect: NoExecute
      key: node.kubernetes.io/unreachable
      operator: Exists
      tolerationSeconds: 300
    volumes:
    - emptyDir: {}
      name: scratch
  status:
    phase: Pending
    qosClass: BestEffort
- apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-12-25T11:50:10Z"
    generateName: web-64c966cf88-
    generation: 1
    labels:
      app: web
      pod-template-hash: 64c966cf88
    name: web-64c966cf88-g76sr
    namespace: shop
    ownerReferences:
    - apiVersion: apps/v1
      blockOwnerDeletion: true
      controller: true
      kind: ReplicaSet
      name: web-64c966cf88
      uid: 0276313f-b81e-49bf-be97-0cd1e4af8c6d
    resourceVersion: "227"
    uid: ea9f9e8e-7d09-43d3-8b54-bc38d1ac06fc
  spec:
    containers:
    - image: nginx
      imagePullPolicy: Always
      name: nginx
      resources: {}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
    dnsPolicy: ClusterFirst
    enableServiceLinks: true
    nodeName: worker-1
    preemptionPolicy: PreemptLowerPriority
    priority: 0
    restartPolicy: Always
    schedulerName: default-scheduler
    securityContext: {}
    terminationGracePeriodSeconds: 30
    tolerations:
    - effect: NoExecute
      key: node.kubernetes.io/not-ready
      operator: Exists
      tolerationSeconds: 300
    - effect: NoExecute
      key: node.kubernetes.io/unreachable
      operator: Exists
      tolerationSeconds: 300
  status:
    phase: Pending
    qosClass: BestEffort
- apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-12-25T11:50:10Z"
    generateName: web-64c966cf88-
    generation: 1
    labels:
      app: web
      pod-template-hash: 64c966cf88
    name: web-64c966cf88-mgggd
    namespace: shop
    ownerReferences:
    - apiVersion: apps/v1
      blockOwnerDeletion: true
      controller: true
      kind: ReplicaSet
      name: web-64c966cf88
      uid: 0276313f-b81e-49bf-be97-0cd1e4af8c6d
    resourceVersion: "224"
    uid: 20952c0c-cf43-4a54-b329-174005f214e0
  spec:
    containers:
    - image: nginx
      imagePullPolicy: Always
      name: nginx
      resources: {}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
    dnsPolicy: ClusterFirst
    enableServiceLinks: true
    nodeName: worker-1
    preemptionPolicy: PreemptLowerPriority
    priority: 0
    restartPolicy: Always
    schedulerName: default-scheduler
    securityContext: {}
    terminationGracePeriodSeconds: 30
    tolerations:
    - effect: NoExecute
      key: node.kubernetes.io/not-ready
      operator: Exists
      tolerationSeconds: 300
    - effect: NoExecute
      key: node.kubernetes.io/unreachable
      operator: Exists
      tolerationSeconds: 300
  status:
    phase: Pending
    qosClass: BestEffort
- apiVersion: v1
  kind: Pod
  metadata:
    creationTimestamp: "2026-12-25T11:50:14Z"
    generation: 1
    labels:
      app: web
      pod-template-hash: 64c966cf88
    name: web-stray
    namespace: shop
    resourceVersion: "238"
    uid: 3dc77b06-48cb-4bdc-928c-53e6fe55fe3d
  spec:
    containers:
    - image: nginx
      imagePullPolicy: Always
      name: web-stray
      resources: {}
      terminationMessagePath: /dev/termination-log
      terminationMessagePolicy: File
    dnsPolicy: ClusterFirst
    enableServiceLinks: true
    nodeName: worker-2
    preemptionPolicy: PreemptLowerPriority
    priority: 0
    restartPolicy: Always
    schedulerName: default-scheduler
    securityContext: {}
    terminationGracePeriodSeconds: 30
    tolerations:
    - effect: NoExecute
      key: node.kubernetes.io/not-ready
      operator: Exists
      tolerationSeconds: 300
    - effect: NoExecute
      key: node.kubernetes.io/unreachable
      operator: Exists
      tolerationSeconds: 300
  status:
    phase: Pending
    qosClass: BestEffort
- apiVersion: v1
  kind: Node
  metadata:
    name: worker-1
    uid: 6f1d0c52-93a7-4c1e-b0d4-2e8a5b7c9f31
  status:
    conditions:
    - status: "True"
      type: Ready
- apiVersion: v1
  kind: Node
  metadata:
    name: worker-2
    uid: b84e27d9-5c60-4f3a-8e12-7a9d3c0f6b45
  status:
    conditions:
    - status: "True"
      type: Ready
kind: List
metadata:
  resourceVersion: ""

apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
maxNoOfPodsToEvictTotal: 10
profiles:
  - name: restarts
    plugins:
      deschedule:
        enabled: [RemovePodsHavingTooManyRestarts]
    pluginConfig:
      - name: RemovePodsHavingTooManyRestarts
        args:
          podRestartThreshold: 100

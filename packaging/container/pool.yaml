# A pool of sandboxes. The Deployment replaces each pod that task.sh deletes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandbox
spec:
  replicas: 4
  selector:
    matchLabels: {app: sandbox}
  template:
    metadata:
      labels: {app: sandbox}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # `sleep` as PID 1 ignores SIGTERM, and a deleted pod may still run a task's processes.
      terminationGracePeriodSeconds: 1
      volumes:
        - name: sealed
          emptyDir: {}
      # Root can edit the image's files, but without CAP_SYS_ADMIN it cannot
      # undo a read-only mount. So the task sees only read-only copies.
      initContainers:
        - name: seal
          image: sandbox:1
          command: [cp, -a, /opt/scrub/bin, /etc/scrub, /var/lib/scrub/root/baseline, /sealed/]
          volumeMounts:
            - {name: sealed, mountPath: /sealed}
      containers:
        - name: sandbox
          image: sandbox:1
          # It starts once in a pod. /dev/shm, IPC objects and /etc/resolv.conf outlive
          # the container, so a second boot would record what a task left there.
          command: [sh, -c, "mkdir /dev/shm/.started && scrub baseline boot && exec sleep infinity"]
          volumeMounts:
            - {name: sealed, subPath: bin, mountPath: /opt/scrub/bin, readOnly: true}
            - {name: sealed, subPath: scrub, mountPath: /etc/scrub, readOnly: true}
            - {name: sealed, subPath: baseline, mountPath: /var/lib/scrub/root/baseline, readOnly: true}
          # Ready once `baseline boot` has finished. A later probe could be
          # ended as residue, so there is none.
          startupProbe:
            exec:
              command: [grep, -qx, sleep, /proc/1/comm]
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 300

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
          # It also leaves a random ticket for one start of the sandbox, and seals its hash.
          command: [sh, -c, "cp -a /opt/scrub/bin /etc/scrub /var/lib/scrub/root/baseline /sealed/ && head -c 32 /dev/urandom >/dev/shm/.ticket && sha256sum /dev/shm/.ticket >/sealed/scrub/ticket.sum"]
          volumeMounts:
            - {name: sealed, mountPath: /sealed}
      containers:
        - name: sandbox
          image: sandbox:1
          # It starts once in a pod. /dev/shm, IPC objects and /etc/resolv.conf outlive
          # the container, so a second boot would record what a task left there. The ticket
          # is gone before the first task, which can neither guess it nor change its hash.
          command: [sh, -c, "sha256sum -c /etc/scrub/ticket.sum && rm /dev/shm/.ticket && scrub baseline boot && exec sleep infinity"]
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

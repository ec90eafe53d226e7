# Runs `opsctl watch` on every node: nomad job run -var 'flags=["--heal-all"]' watch.nomad.hcl
# With ACLs, attach the policy of docs/watch.md to the job first.

variable "program" {
  default = "/usr/bin/opsctl"
}

variable "flags" {
  type    = list(string)
  default = ["--publish"]
}

# The task's own socket needs no certificate.
variable "address" {
  default = "unix://$${NOMAD_SECRETS_DIR}/api.sock"
}

job "opsctl-watch" {
  type      = "system"
  node_pool = "all"

  group "watch" {
    restart {
      mode  = "delay"
      delay = "5s"
    }

    task "watch" {
      driver       = "raw_exec"
      kill_timeout = "30s"

      # The guard ends this watch if its own executor dies, so that the next one can begin.
      config {
        command = var.program
        args    = concat(["guard", "--", var.program, "watch", "--address", var.address], var.flags)
      }

      identity {
        env = true
      }

      resources {
        cpu    = 50
        memory = 256
      }
    }
  }
}

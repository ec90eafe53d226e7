# Upgrades Nomad clients one at a time, and stops at the first that fails a gate.
#
#   ansible-playbook -i INVENTORY upgrade-nomad.yml -e nomad_version=1.11.3 -e nomad_binary=./nomad
- name: Upgrade Nomad clients
  hosts: nomad_clients
  become: true
  gather_facts: false
  serial: 1
  max_fail_percentage: 0
  vars:
    nomad_path: /usr/bin/nomad
    # NOMAD_ADDR, NOMAD_TOKEN and the like.
    nomad_environment: {}
    # Named for the version, so that a second run finds the baseline of one that failed.
    baseline: /var/lib/opsctl-before-{{ nomad_version }}.json
  environment: "{{ nomad_environment }}"
  tasks:
    - name: Stop if a failed run has left its baseline
      ansible.builtin.stat:
        path: "{{ baseline }}"
      register: earlier
      failed_when: earlier.stat.exists

    - name: Check whether the upgrade is safe
      ansible.builtin.command: opsctl doctor --json --target-version {{ nomad_version }} --fail-on new
      register: before
      changed_when: false
      failed_when: before.rc not in [0, 1]

    - name: Upgrade unless that is done already
      when: (before.stdout | from_json).agent.version != nomad_version
      block:
        - name: Save the baseline
          ansible.builtin.command: opsctl doctor --save {{ baseline }}
          register: saved
          failed_when: saved.rc > 2

        - name: Drain first, if that is the verdict
          ansible.builtin.command: opsctl drain --yes
          when: before.rc == 1

        - name: Replace the binary
          ansible.builtin.copy:
            src: "{{ nomad_binary }}"
            dest: "{{ nomad_path }}"
            mode: "0755"

        - name: Restart the agent
          ansible.builtin.systemd:
            name: nomad
            state: restarted

        - name: Make the node eligible again
          ansible.builtin.command: opsctl drain --undo --yes
          register: undone
          until: undone.rc == 0
          retries: 24
          delay: 5
          when: before.rc == 1

        - name: Compare the node with the baseline
          ansible.builtin.command: >-
            opsctl doctor --baseline {{ baseline }} --target-version {{ nomad_version }}
            --wait 2m --stable-for 30s --fail-on new
          changed_when: false

        - name: Remove the baseline
          ansible.builtin.file:
            path: "{{ baseline }}"
            state: absent

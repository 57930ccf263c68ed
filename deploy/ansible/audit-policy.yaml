# Installs an audit policy on the control-plane nodes, and gets it into use:
#
#   ansible-playbook -i INVENTORY audit-policy.yaml -e audit_policy=POLICY.yaml
#
# Any task that writes a file of the control plane can notify the same handler.
- name: Configure the control plane
  hosts: kube_control_plane
  become: true
  # Stop at the first node that fails, so that the others never get the file.
  serial: 1
  vars:
    audit_policy_path: /etc/kubernetes/audit-policy/apiserver-audit-policy.yaml
    # With a PATH, since sudo on the RHEL family does not look in /usr/local/bin.
    afresh_command: env PATH=/usr/local/bin:/usr/bin:/bin afresh node --rollback

  pre_tasks:
    # This records what is in use, which is what --rollback goes back to.
    # A node that is unwell already may be the one that this run is to mend.
    - name: Look at the control plane before the change
      ansible.builtin.command: "{{ afresh_command }} --once --json"
      register: afresh_before
      changed_when: afresh_before.stdout != '' and (afresh_before.stdout | from_json).changed
      failed_when: afresh_before.stdout == ''

  tasks:
    - name: Write the audit policy
      ansible.builtin.copy:
        src: "{{ audit_policy }}"
        dest: "{{ audit_policy_path }}"
        mode: "0640"
      register: audit_policy_copy
      notify: Put changed control-plane files into use

    # After a rollback, the old policy is in place already. To write it again lifts the halt.
    - name: Keep the audit policy that a rollback has restored
      ansible.builtin.file:
        path: "{{ audit_policy_path }}"
        state: touch
        mode: "0640"
      when:
        - audit_policy_copy is not changed
        - (afresh_before.stdout | from_json).rules | map(attribute='problems', default=[]) | flatten
          | selectattr('kind', 'eq', 'rolled_back') | selectattr('message', 'contains', audit_policy_path)
          | list | length > 0

  post_tasks:
    # A rerun notifies no handler, and must not pass over a bad file that an earlier run left.
    - name: Check that the control plane is current
      ansible.builtin.command: "{{ afresh_command }} --once --json"
      register: afresh_after
      changed_when: afresh_after.stdout != '' and (afresh_after.stdout | from_json).changed

  handlers:
    - name: Put changed control-plane files into use
      ansible.builtin.command: "{{ afresh_command }} --once --json"
      register: afresh
      changed_when: afresh.stdout != '' and (afresh.stdout | from_json).changed

_target_: my_lab.network.GruNetwork
width: 64
head: ${policy.head}

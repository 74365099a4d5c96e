# @package policy
head: {width: 32, kernel: 3, steps: 5}

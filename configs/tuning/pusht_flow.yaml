# @package policy
head: {draws: 1}

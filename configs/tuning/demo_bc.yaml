# @package policy
head: {width: 64, depth: 2}

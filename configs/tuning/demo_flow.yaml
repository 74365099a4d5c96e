# @package policy
head: {width: 256, depth: 2}

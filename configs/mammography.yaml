# The dataset of the published Iguanas benchmark; docs/results.md has distbench's results.
study: rules
datasets: [mammography]
seeds: [0, 1, 2, 3, 4]
folds: 3
budgets: [1%, 5%]
learners: [frontier, steered_rules, iguanas, corels, rulefit, skope_rules, brl, figs, ripper,
           decision_tree, gbm_ceiling,
           # At its own defaults the EBM would take several times as long as the whole study.
           {name: ebm, label: ebm_light, interactions: 10, outer_bags: 4, learning_rate: 0.04,
            max_bins: 256, max_interaction_bins: 16}]

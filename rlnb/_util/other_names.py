"""What Stable-Baselines3 and MATLAB's Reinforcement Learning Toolbox call the things in rlnb."""

from typing import NamedTuple


class Ours(NamedTuple):
    name: str
    remark: str = ""  # where it is not simply another word for the same


_OTHERS = {
    # Settings of algorithms
    Ours("gamma"): "DiscountFactor",
    Ours("learning_rate"): "LearnRate ActorOptimizerOptions lr",
    Ours("critic_learning_rate"): "CriticOptimizerOptions",
    Ours(
        "critic_learning_rate",
        "The critic has an optimiser of its own here, so its loss needs no weight.",
    ): "vf_coef",
    Ours("critic_learning_rate", "The critic's change is not clipped here."): "clip_range_vf",
    Ours("learning_rate", "The optimiser is always Adam."): "use_rms_prop rms_prop_eps",
    Ours("max_grad_norm"): "GradientThreshold",
    Ours("hidden"): "net_arch NumHiddenUnit",
    Ours(
        "hidden", "Networks are set by hidden, critic_hidden, activation and encoder."
    ): "policy_kwargs",
    Ours("images", "The network is chosen by the observation space."): "policy",
    Ours("activation"): "activation_fn",
    Ours("encoder"): "features_extractor_class",
    Ours("normalize"): "norm_obs norm_reward",
    Ours("memory"): "UseRNN lstm_hidden_size",
    Ours("batch_size"): "MiniBatchSize",
    Ours("buffer_size"): "ExperienceBufferLength",
    Ours("buffer_size", "Images are always stored as bytes."): "optimize_memory_usage",
    Ours("hindsight", "There is prioritized too."): "replay_buffer_class replay_buffer_kwargs",
    Ours("learning_starts"): "NumWarmStartSteps",
    Ours(
        "updates_per_step", "It counts updates for each environment step."
    ): "gradient_steps NumGradientStepsPerUpdate",
    Ours("train_freq"): "LearningFrequency",
    Ours("tau"): "TargetSmoothFactor",
    Ours("target_update_interval"): "TargetUpdateFrequency",
    Ours("policy_delay"): "PolicyUpdateFrequency",
    Ours("n_steps"): "ExperienceHorizon NumStepsToLookAhead",
    Ours("n_epochs"): "NumEpoch",
    Ours("clip_range"): "ClipFactor",
    Ours("gae_lambda"): "GAEFactor",
    Ours("ent_coef"): "EntropyLossWeight EntropyWeight",
    Ours("target_entropy"): "EntropyWeightOptions",
    Ours("normalize_advantage"): "NormalizedAdvantageMethod",
    Ours("noise_std", "It is a share of half the action's range, and noise sets its kind."): (
        "action_noise NoiseOptions ExplorationModel StandardDeviation"
    ),
    Ours("noise_theta"): "MeanAttractionConstant",
    Ours("log_std_init", "There is no state-dependent exploration."): (
        "use_sde sde_sample_freq use_sde_at_warmup"
    ),
    Ours("exploration_initial_eps"): "Epsilon EpsilonGreedyExploration",
    Ours("exploration_final_eps"): "EpsilonMin",
    Ours("exploration_fraction"): "EpsilonDecay",
    # Options of train
    Ours("steps"): "total_timesteps n_timesteps",
    Ours("steps", 'To count episodes, use stop_when=When("episode", above=...).'): "MaxEpisodes",
    Ours("wrappers", "gymnasium.wrappers.TimeLimit ends episodes."): "MaxStepsPerEpisode",
    Ours("wrappers"): "wrapper_class env_wrapper",
    Ours("workers"): "UseParallel vec_env_cls",
    Ours("mode"): "ParallelizationOptions",
    Ours("show"): "verbose progress_bar Plots log_interval",
    Ours("tensorboard"): "tensorboard_log tb_log_name",
    Ours("eval_every"): "eval_freq Evaluator",
    Ours("eval_episodes"): "n_eval_episodes",
    Ours("stop_when"): "StopTrainingCriteria StopTrainingValue ScoreAveragingWindowLength",
    Ours("save_when"): "SaveAgentCriteria SaveAgentValue",
    Ours("folder"): "SaveAgentDirectory",
    Ours("on_error"): "StopOnError",
    # Losses and statistics
    Ours("actor_loss"): "policy_loss policy_gradient_loss pg_loss",
    Ours("critic_loss"): "value_loss vf_loss q_loss loss",
    Ours("entropy"): "entropy_loss",
    Ours("epsilon"): "exploration_rate",
    Ours("action_spread"): "std",
    Ours("updates"): "n_updates",
    Ours("reward"): "ep_rew_mean EpisodeReward AverageReward",
    Ours("length"): "ep_len_mean EpisodeSteps",
    Ours("evaluation"): "mean_reward EvaluationStatistic",
    Ours("q0"): "EpisodeQ0",
}


def _plain(name: object) -> str:
    """Without its case, its underscores and a logger's prefix, as in "train/value_loss"."""
    return str(name).rpartition("/")[2].replace("_", "").lower()


_OURS = {_plain(other): ours for ours, others in _OTHERS.items() for other in others.split()}


def ours_for(name: object) -> Ours:
    """A name that no other library has stands for itself."""
    return _OURS.get(_plain(name), Ours(str(name)))
